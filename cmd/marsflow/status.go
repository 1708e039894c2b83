package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/marsflow/marsflow/internal/report"
)

func (a *app) status() *cobra.Command {
	return &cobra.Command{
		Use:   "status [RUN]",
		Short: "Show a run's progress, its counts and what it waits for, or list the runs",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) == 1 {
				return a.printStatus(a.Status(command.Context(), args[0]))
			}
			all, err := a.Statuses(command.Context())
			if err != nil {
				return err
			}
			return a.print(all, func(w io.Writer) { report.Runs(w, all) })
		},
	}
}
