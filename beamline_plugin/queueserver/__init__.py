"""Running the plans under the Bluesky queue server. `startup` is the module to give it."""
