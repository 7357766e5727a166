"""Advice as the lab gives it: by its controls, and not by commands and keywords."""

_FIX = "Write a fixed copy"
_CONTROLS = {
    "`trtlab fix --precision fp16`": f"“{_FIX}”, cast to fp16",
    "`trtlab fix --precision`": f"“{_FIX}”, with a type under “Cast to”,",
    "`trtlab fix`": f"“{_FIX}”",
    "`trtlab doctor`": "`!trtlab doctor` in a cell",
    "Raise the timeout": "Open the lab with a larger `timeout=`",
    "Give it in plugins": "Open the lab with it in `plugins=`",
    "Or set decomposable": "Or tick “Let Attention build” under More in the Model tab",
    "set min_block_size=1 in compile_options": 'give `{"min_block_size": 1}` under “Compile options”',
    "--start ": "“From tensors”, under More in the Model tab, as ",
    "--end ": "“Up to tensors”, under More in the Model tab, as ",
    " in dims": " under “Sizes”",
    " in references": " under “References”",
    " as against": " under “Against”",
}


def in_the_labs_words(advice: str) -> str:
    for command, control in _CONTROLS.items():
        advice = advice.replace(command, control)
    return advice
