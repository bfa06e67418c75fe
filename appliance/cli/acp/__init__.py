"""`lingxi-appliance acp`: the standard Agent Client Protocol on stdio, for editors."""
