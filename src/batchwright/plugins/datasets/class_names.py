"""What some well-known class names mean, in whichever dataset they occur."""

import re
from collections.abc import Sequence

import batchwright as bw

_ROTATION = re.compile(r"/rot(\d{3})$")

# The 20 superclasses (Krizhevsky, 2009), by which FC100 lists its splits.
CIFAR_100 = {
    "aquatic_mammals": ["beaver", "dolphin", "otter", "seal", "whale"],
    "fish": ["aquarium_fish", "flatfish", "ray", "shark", "trout"],
    "flowers": ["orchid", "poppy", "rose", "sunflower", "tulip"],
    "food_containers": ["bottle", "bowl", "can", "cup", "plate"],
    "fruit_and_vegetables": ["apple", "mushroom", "orange", "pear", "sweet_pepper"],
    "household_electrical_devices": ["clock", "keyboard", "lamp", "telephone", "television"],
    "household_furniture": ["bed", "chair", "couch", "table", "wardrobe"],
    "insects": ["bee", "beetle", "butterfly", "caterpillar", "cockroach"],
    "large_carnivores": ["bear", "leopard", "lion", "tiger", "wolf"],
    "large_man-made_outdoor_things": ["bridge", "castle", "house", "road", "skyscraper"],
    "large_natural_outdoor_scenes": ["cloud", "forest", "mountain", "plain", "sea"],
    "large_omnivores_and_herbivores": ["camel", "cattle", "chimpanzee", "elephant", "kangaroo"],
    "medium_mammals": ["fox", "porcupine", "possum", "raccoon", "skunk"],
    "non-insect_invertebrates": ["crab", "lobster", "snail", "spider", "worm"],
    "people": ["baby", "boy", "girl", "man", "woman"],
    "reptiles": ["crocodile", "dinosaur", "lizard", "snake", "turtle"],
    "small_mammals": ["hamster", "mouse", "rabbit", "shrew", "squirrel"],
    "trees": ["maple_tree", "oak_tree", "palm_tree", "pine_tree", "willow_tree"],
    "vehicles_1": ["bicycle", "bus", "motorcycle", "pickup_truck", "train"],
    "vehicles_2": ["lawn_mower", "rocket", "streetcar", "tank", "tractor"],
}


def split_rotation(name: str) -> tuple[str, int | None]:
    """A class name without its ending such as `/rot090`, and the degrees in that ending."""
    match = _ROTATION.search(name)
    return (name[: match.start()], int(match[1])) if match else (name, None)


@bw.hookimpl
def batchwright_classes(classes: Sequence[str]) -> bw.ClassFacts:
    turned = {name: f"turned by {it}" for name in classes if (it := split_rotation(name)[1])}
    return bw.ClassFacts(groups=CIFAR_100, variants=turned)
