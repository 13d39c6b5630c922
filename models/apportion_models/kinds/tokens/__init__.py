"""Model servers, whose load is tokens and whose objectives are the times to and between them."""
