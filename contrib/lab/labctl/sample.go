package main

import (
	"fmt"

	"github.com/lund-storage/lund/contrib/lab"
)

const sampleIQN = "iqn.2026-01.org.example:db"

// attachSample is the command that attaches LUN 0 of the sample target.
var attachSample = fmt.Sprintf("lunctl attach db --target %s --lun 0 \\\n    --portal %s --portal %s --portal %s",
	sampleIQN, lab.Portal1, lab.Portal2, lab.Portal3)
