import sys
import threading
from types import SimpleNamespace


def watch_background_imports(on_import):
    """Call it with the module's name, in whichever of the lock's threads is about to import one."""

    def find_spec(name, path, target=None):
        if threading.current_thread().name.startswith("distlock-"):
            on_import(name)

    sys.meta_path.insert(0, SimpleNamespace(find_spec=find_spec))
