"""What trimlab is measured against."""
