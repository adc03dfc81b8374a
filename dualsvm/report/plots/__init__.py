"""Pictures of models. Matplotlib loads only when one is drawn."""
