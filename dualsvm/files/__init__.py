"""Reading and writing files: data, models and their preparation."""
