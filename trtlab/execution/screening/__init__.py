"""Learning which cases build, from engines that many of them share. This runs in a worker."""
