"""Networks: how they are built, reshaped and counted. Nothing here trains."""
