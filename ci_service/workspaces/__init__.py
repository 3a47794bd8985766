"""The files that commands see: a mirror, pristine bases, and one immutable layer for each command."""
