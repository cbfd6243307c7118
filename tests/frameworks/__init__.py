"""The frameworks that users put in front of the drop-in route. `make frameworks` runs these."""
