"""Timing on a device that works in the background, and what that device can do at best."""

import torch

from benchmarks.timing import best_time, duration, times


class Machine:
    """A device, with the bandwidth of a large copy and the speed of a large product."""

    def __init__(self, name, device):
        self.name, self.device = name, device
        self.is_gpu = device.type == "cuda"
        side = 8192 if self.is_gpu else 2048
        square = torch.ones(side, side, device=device)
        self.flops = 2 * side**3 / self.time(lambda: square @ square)
        source, target = torch.ones(2, 4 * side**2, device=device)
        self.bandwidth = 2 * source.nbytes / self.time(lambda: target.copy_(source))
        hardware = torch.cuda.get_device_name(device) if self.is_gpu else "The CPU"
        self.description = (
            f"{hardware}, torch {torch.__version__}, {torch.get_num_threads()} CPU threads. "
            f"A large copy moves {self.bandwidth / 1e9:,.0f} GB/s, and a large float32 "
            f"product reaches {self.flops / 1e9:,.0f} GFLOP/s."
        )

    def time(self, call, warm_up=True):
        """Return a call's shortest time, up to the end of the device's work."""

        def finished():
            call()
            if self.is_gpu:
                torch.cuda.synchronize(self.device)

        if warm_up:
            finished()
        return best_time(finished)[0]

    def shares(self, seconds, n_bytes, n_flops):
        """Return the shares of the two peaks that some work reached."""
        return {
            "Of the bandwidth": f"{n_bytes / seconds / self.bandwidth:.1%}",
            "Of the arithmetic": f"{n_flops / seconds / self.flops:.1%}",
        }


def beside(our_time, other_time):
    """Write another's time, and how many times ours that is."""
    factor = other_time / our_time
    return f"{duration(other_time)} ({times(factor) if factor >= 1 else f'{factor:.2f}x'})"
