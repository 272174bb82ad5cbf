"""The IMB/IDB network, the upsampler, the detector and model files. Operates on tensors only."""
