"""Transforms of torchvision v2 and Albumentations, and other callables, as stages.

A library's containers, such as `Compose`, see only the image. Each transform in them is replaced by
a step that adds the image's fields in the library's forms, and takes them back afterwards. So the
rules for boxes and points hold after every step, as they do after every built-in stage.
"""
