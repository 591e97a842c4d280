"""Where tensors live, which of them meet, and which name can give a device at a given place.

`plans.plans(module)` says what to move and where. `anchors.anchor_for(module, node)` answers the
same question for any one expression that gives a tensor or a device.
"""
