"""The English for every fact, by its code. Nothing reads these sentences back, so they may change freely."""

from trtlab.core.wording import advice, findings, remarks, verdicts

SENTENCES = verdicts.SENTENCES | findings.SENTENCES | advice.SENTENCES | remarks.SENTENCES
