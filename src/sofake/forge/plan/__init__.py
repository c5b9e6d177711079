"""Which rows to make, and from which inputs."""
