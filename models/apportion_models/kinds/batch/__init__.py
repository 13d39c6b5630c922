"""An app of this kind has no metrics. Its SLACurve states what each number of replicas is worth."""
