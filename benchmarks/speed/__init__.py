"""fslbench against its peers, side by side: `make bench`."""
