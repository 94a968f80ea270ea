"""From what the user passes to channels, a mask and priors on one grid."""
