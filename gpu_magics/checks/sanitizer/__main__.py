import sys
from pathlib import Path

from gpu_magics.checks.sanitizer.child import serve

serve(Path(sys.argv[1]))
