"""Sources -> a store of decoded images -> class splits."""
