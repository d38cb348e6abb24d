"""The pluggy markers. The hook specifications are in `octseg.core.method.hooks`, with the types that they use."""

import pluggy

hookspec = pluggy.HookspecMarker("octseg")
hookimpl = pluggy.HookimplMarker("octseg")
