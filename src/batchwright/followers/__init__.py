"""Fields that follow an image: a stage gives a `Move`, and each kind of field knows what to do."""
