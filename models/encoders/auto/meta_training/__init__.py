"""Meta-training of the embedding on simulated sites: `episodes` prepares their inputs, and `training` optimizes."""
