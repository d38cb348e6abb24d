"""The pluggy plugin manager of one run."""

from collections.abc import Sequence

import pluggy

from octseg.errors import OctsegError


def create_hook_callers(specs: type, plugins: Sequence[object]) -> dict[str, pluggy.HookCaller]:
    """Return one caller per hook in `specs`. Each calls only the last of `plugins` that implements its hook."""
    manager = pluggy.PluginManager("octseg")
    manager.add_hookspecs(specs)
    hook_names = [name for name in vars(specs) if not name.startswith("_")]
    for plugin in plugins:
        _register_plugin(manager, plugin, hook_names)
    return {
        name: manager.subset_hook_caller(name, [plugin for plugin in plugins if hasattr(plugin, name)][:-1])
        for name in hook_names
    }


def _register_plugin(manager: pluggy.PluginManager, plugin: object, hook_names: Sequence[str]) -> None:
    class_name = type(plugin).__name__
    for hook_name in hook_names:
        if hasattr(plugin, hook_name) and manager.parse_hookimpl_opts(plugin, hook_name) is None:
            raise OctsegError(f"{class_name}.{hook_name} needs the @octseg.hookimpl decorator.")
    try:
        manager.register(plugin, name=f"{class_name}-{id(plugin)}")
        manager.check_pending()
    except pluggy.PluginValidationError as error:
        reason = " ".join(str(error).split())
        raise OctsegError(
            f"{class_name} does not match the hook specifications ({', '.join(hook_names)}): {reason}"
        ) from error
