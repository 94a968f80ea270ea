name: napari-ihmrf
display_name: iHMRF segmentation
