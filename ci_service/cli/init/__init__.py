"""`dynwf init`: a first pipeline, from what a project already has."""
