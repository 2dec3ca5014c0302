# The queue server needs a permissions file. This one offers the three plans of the start-up module, and nothing else.
user_groups:
  root:
    allowed_plans: [energy_stack, selected_stack, resume_stack]
    allowed_devices: [null]
  primary:
    allowed_plans: [":.*"]
    allowed_devices: [":.*"]
