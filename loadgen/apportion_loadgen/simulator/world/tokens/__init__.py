"""Model servers, whose replicas batch continuously."""
