# Han et al. 2016: the smallest file to store or download. It runs no faster.
steps: [sparsify, share, pack]
