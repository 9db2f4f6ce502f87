#pragma once

#include "sternway/context.h"
#include "sternway/error.h"
#include "sternway/operator.h"
#include "sternway/ops.h"
#include "sternway/profile.h"
#include "sternway/version.h"
