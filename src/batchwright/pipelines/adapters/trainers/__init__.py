"""A file for each trainer, which says what that trainer's counts and calls mean to a pipeline."""
