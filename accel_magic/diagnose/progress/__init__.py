"""What a running cell's printed progress says: its pace, and its loss."""
