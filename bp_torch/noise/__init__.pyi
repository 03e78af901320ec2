from .api import denoise as denoise
from .api import detect as detect
from .api import repair as repair
from .baselines.bdnd import suspects as suspects
from .corruption import corrupt as corrupt
