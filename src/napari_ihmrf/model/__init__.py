"""The statistical models. Arrays in, arrays out: nothing here knows of files, anatomy or Qt."""
