"""What a model may see in place of voxel values: colour and texture, and superpixels."""
