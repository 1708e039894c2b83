package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/marsflow/marsflow/internal/report"
)

func (a *app) audit() *cobra.Command {
	return &cobra.Command{
		Use:   "audit RUN",
		Short: "Prove from the store that nothing is missing, altered or trained twice",
		Args:  cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			audit, err := a.Audit(command.Context(), args[0])
			if err == nil {
				err = a.print(audit, func(w io.Writer) { report.Audit(w, audit) })
			}
			if err == nil && !audit.OK {
				err = fmt.Errorf("the audit failed; fault 1 of %d is %s: %s", len(audit.Faults), audit.Faults[0].Key, audit.Faults[0].Problem)
			}
			return err
		},
	}
}
