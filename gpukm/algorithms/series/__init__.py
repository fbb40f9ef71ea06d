"""k-means for time series, under costs that align them."""
