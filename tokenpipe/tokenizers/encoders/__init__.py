"""From texts and conversations to `Rows`: the row encoders, and the tables that they run on."""
