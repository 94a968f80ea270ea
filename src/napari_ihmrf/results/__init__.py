"""A segmentation, and what is made of it: figures, files, and the text that repeats it."""
