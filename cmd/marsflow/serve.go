package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/marsflow/marsflow/internal/control"
	"github.com/marsflow/marsflow/workers"
)

func (a *app) serve() *cobra.Command {
	var pools control.Pools
	var listen string
	command := &cobra.Command{
		Use:     "serve",
		Short:   "Run a lasting Temporal server with its web UI, and workers if asked",
		Example: "  marsflow serve --pools control,sampler,trainer,tools",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return a.Serve(command.Context(), listen, pools, a.logger(), func(server workers.Server) {
				_ = a.print(server, func(w io.Writer) { fmt.Fprintf(w, "Temporal is at %s, and its UI at %s\n", server.Address, server.UI) })
			})
		},
	}
	command.Flags().StringVar(&listen, "listen", "127.0.0.1:7233", "the `address` to listen on; the server has no authentication")
	a.poolFlags(command, &pools, nil)
	return command
}
