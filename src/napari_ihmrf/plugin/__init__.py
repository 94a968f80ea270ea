"""The napari plugin: the only part of the package that knows napari or Qt."""
