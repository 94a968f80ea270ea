"""What knows anatomy: the atlas, its registration, brain extraction and the names of tissues."""
