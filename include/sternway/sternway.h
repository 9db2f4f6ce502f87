#pragma once

#include "sternway/align.h"
#include "sternway/context.h"
#include "sternway/ctc_decoder.h"
#include "sternway/decode.h"
#include "sternway/error.h"
#include "sternway/ngram_model.h"
#include "sternway/operator.h"
#include "sternway/ops.h"
#include "sternway/plugin_host.h"
#include "sternway/profile.h"
#include "sternway/subscript.h"
#include "sternway/version.h"
