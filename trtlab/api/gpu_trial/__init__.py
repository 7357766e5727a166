"""`trtlab gpu-trial`: all that is worth measuring on a GPU, within a time limit. It saves as it goes."""
