"""Free parameters: their transforms, bounds and priors."""
