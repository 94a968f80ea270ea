"""Images in and out: files, other libraries' images, and the grids that they lie on."""
