"""The systems that dynwf is compared with."""
