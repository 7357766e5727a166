"""Where ops come from. Each front end supplies their programs, a reference and converters."""
