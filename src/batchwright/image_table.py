"""The columns of the table that describes each image of an `Images`."""

# The source pixels. Strides are signed bytes; a pixel's channels are adjacent.
HEIGHT, WIDTH, CHANNELS, ROW_STRIDE, PIXEL_STRIDE = range(5)
# The size that the source is scaled to.
SCALED_HEIGHT, SCALED_WIDTH = 5, 6
# The window that is cut from the scaled source, which may overhang it, and then mirrored.
TOP, LEFT, OUT_HEIGHT, OUT_WIDTH, MIRROR = range(7, 12)
# Which encoded image the pixels must first be decoded from, or 0. No kernel is given such a row.
CODE = 12
COLUMNS = 13

SHAPE = slice(HEIGHT, ROW_STRIDE)
SIZE, STRIDES = slice(HEIGHT, CHANNELS), slice(ROW_STRIDE, SCALED_HEIGHT)
SCALED = slice(SCALED_HEIGHT, TOP)
CORNER = slice(TOP, OUT_HEIGHT)
WINDOW = slice(OUT_HEIGHT, MIRROR)
OUT_SHAPE = (OUT_HEIGHT, OUT_WIDTH, CHANNELS)

NEAREST, BILINEAR, BICUBIC, LANCZOS = range(4)

# The columns of a box that is erased from an image's floats. With no seed for noise, it is filled
# with the values that follow, one for each channel.
BOX_TOP, BOX_LEFT, BOX_HEIGHT, BOX_WIDTH, BOX_SEED, BOX_VALUES = range(6)
NO_SEED = -1
