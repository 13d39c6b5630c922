image: apportion:dev
# Set this only where nothing scales the app.
replicas: null
