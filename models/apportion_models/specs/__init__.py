"""This package defines the custom resources as types. The CRDs are generated from them."""

GROUP = "apportion.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
